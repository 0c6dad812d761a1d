/* checkpoint.h: a folder's safetensors files, whole or sharded, mapped and searchable by name. */
#ifndef MODEL_CHECKPOINT_H
#define MODEL_CHECKPOINT_H

#include "compute/compute.h"
#include "model/digest.h"

typedef struct model_checkpoint model_checkpoint;

/* Reads only the headers. The folder's name must outlive the checkpoint. */
status model_checkpoint_open(const char *folder, model_checkpoint **out);

/* Unmaps the files, and with them the data of every tensor that was taken. Takes NULL. */
void model_checkpoint_close(model_checkpoint *checkpoint);

bool model_checkpoint_has(const model_checkpoint *checkpoint, const char *name);

/* Fills in the data, type and stride of a tensor whose rows and columns the caller has set, and
 * marks it as used. A rank of 1 asks for a vector. */
status model_checkpoint_take(model_checkpoint *checkpoint, const char *name, uint32_t rank,
                             compute_tensor *tensor);

/* Fails if a tensor that could change the output was never taken. */
status model_checkpoint_check_used(const model_checkpoint *checkpoint);

model_digest model_checkpoint_digest(const model_checkpoint *checkpoint);

#endif
