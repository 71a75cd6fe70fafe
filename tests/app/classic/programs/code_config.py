"""An assistant fixes its code, run through the older form of code_execution_config."""

from pathlib import Path

import autogen

llm = {"config_list": [{"model": "code_config"}], "temperature": 0, "cache_seed": None}
REPLIES = [
    "```python\nimport sys\nsys.exit('broken')\n```\n```python\nprint('never')\n```",
    "```python\n# filename: answer.py\nprint(6 * 7)\n```\nThen:\n```sh\nls answer.py\n```",
    "```\nprint('no label')\n```",
    "```ruby\nputs 1\n```",
    "No code here.",
    "TERMINATE",
]

assistant = autogen.AssistantAgent("assistant", "Write code.", llm_config=llm)
user = autogen.UserProxyAgent(
    "user",
    human_input_mode="NEVER",
    code_execution_config={"work_dir": "coding", "use_docker": False, "timeout": 30, "last_n_messages": 1},
)
result = user.initiate_chat(assistant, message="What is six times seven?")
saved = Path("coding/answer.py").read_text().strip()
