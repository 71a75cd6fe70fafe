# yaml-language-server: $schema=../docs/team.schema.json
# covey run examples/editorial.yaml "Why do cats purr?"
#
# It needs the `local` and `yaml` extras, and any chat model will do. SmolLM2-360M is a download of 730 MB.
# To use a hosted model, add --model, as in --model openai:gpt-6-luna.
version: 1
kind: pipeline
name: editorial
budget:
  model_calls: 10
members:
  - name: writer
    model: &model local:HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 120
    instructions: |
      Answer the question in one paragraph.
      Use plain words: no jargon, no clichés.
  - name: editor
    model: *model
    max_tokens: 60
    instructions: Shorten the text to one sentence.
