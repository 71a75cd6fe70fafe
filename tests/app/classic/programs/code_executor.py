"""Code is run by an executor object."""

import autogen
import autogen.coding

llm = {"config_list": [{"model": "code_executor"}], "temperature": 0, "cache_seed": None}
REPLIES = [
    "```python\nprint(2 ** 10)\n```\n```bash\necho two\n```",
    "```sh\necho out; exit 3\n```\n```sh\necho never\n```",
    "```python\n# filename: tool.py\nNAME = 'kept'\n```\n```python\nimport tool\nprint(tool.NAME)\n```",
    "```ruby\nputs 1\n```",
    "TERMINATE",
]

executor = autogen.coding.LocalCommandLineCodeExecutor(timeout=30, work_dir=".")
runner = autogen.ConversableAgent("runner", code_execution_config={"executor": executor}, human_input_mode="NEVER")
writer = autogen.ConversableAgent("writer", "Write code.", llm_config=llm, human_input_mode="NEVER")
result = runner.initiate_chat(writer, message="Compute.")
direct = executor.execute_code_blocks([autogen.coding.CodeBlock(code="print('direct')", language="python")])
direct = [direct.exit_code, direct.output]
