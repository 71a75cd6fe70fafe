"""Reply functions, hooks, and a subclass that makes its own replies."""

import autogen

llm = {"config_list": [{"model": "custom_replies"}], "temperature": 0, "cache_seed": None}
REPLIES = ["first", "second", "alone"]


class Shouter(autogen.ConversableAgent):
    def generate_reply(self, messages=None, sender=None, **kwargs):
        reply = super().generate_reply(messages=messages, sender=sender, **kwargs)
        return reply and reply.upper()


def count(recipient, messages=None, sender=None, config=None):
    config["calls"] += 1
    return config["calls"] == 1, f"{recipient.name} saw {len(messages)} from {sender.name}"


shouter = Shouter("shouter", "Shout.", llm_config=llm, human_input_mode="NEVER")
shouter.register_hook("process_last_received_message", lambda text: f"{text} (hooked)")
user = autogen.ConversableAgent("user", human_input_mode="NEVER", default_auto_reply="Hm.")
user.register_reply([autogen.Agent, None], count, config={"calls": 0})
user.register_reply("nobody", lambda recipient, messages, sender, config: (True, "wrong"))
user.register_hook("process_message_before_send", lambda sender, message, recipient, silent: f"{message}!")
result = user.initiate_chat(shouter, message="Speak", max_turns=2)
history = list(result.chat_history)
alone = shouter.generate_reply(messages=[{"role": "user", "content": "Anyone?"}])
user.send("No answer needed", shouter)
last = shouter.last_message(user)
