# GSM8K by generation, after two worked examples.
task: gsm8k_local
dataset_path: json
dataset_kwargs:
  data_files:
    train: train.jsonl
    test: test.jsonl
fewshot_split: train
test_split: test
num_fewshot: 2
output_type: generate_until
doc_to_text: "Problem: {{question}}\nSolution:"
doc_to_target: answer
generation_kwargs:
  until: ["\n\n", "Problem:"]
  max_gen_toks: 160
filter_list:
  - name: number
    filter:
      - function: regex
        regex_pattern: '#### (\S+)'
      - function: take_first
metric_list:
  - metric: exact_match
    regexes_to_ignore: ['(?s)^.*#### ', ',']
