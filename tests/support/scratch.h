/* scratch.h: a temporary folder for one test, as cmocka's set-up and tear-down. The test's state is
 * the folder's path. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

#include <stddef.h>

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_create, scratch_remove)

int scratch_create(void **state);
int scratch_remove(void **state);

/* Replaces FOLDER/NAME, or ends the program. */
void scratch_write(const char *folder, const char *name, const void *bytes, size_t size);

#endif
