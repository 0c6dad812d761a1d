# Which of two sentences starts the solution of a GSM8K problem? Scored by log-likelihood.
task: first_step
dataset_path: json
dataset_kwargs:
  data_files:
    test: first_step.jsonl
test_split: test
output_type: multiple_choice
doc_to_text: "Problem: {{question}}\nSolution:"
doc_to_choice: steps
doc_to_target: own
metric_list:
  - metric: acc_norm
