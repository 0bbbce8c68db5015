"""agents.py URL: one conversation with a tool through each API of the real clients, unstreamed and streamed."""
import json, os, sys

import anthropic, openai

os.environ["SSL_CERT_FILE"] = "cert.pem"
gpt = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="sk-planted-key", max_retries=0)
claude = anthropic.Anthropic(base_url=sys.argv[1], api_key="sk-planted-key", max_retries=0)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def lookup(city):
    return f"<<rain in {city}>>"


def chat(stream):
    messages = [{"role": "user", "content": "Weather?"}]
    while True:
        options = dict(model="test", messages=messages, tools=[{"type": "function", "function": {"name": "lookup", "parameters": SCHEMA}}])
        if stream:
            with gpt.chat.completions.stream(**options) as events:
                reply = events.get_final_completion().choices[0].message
        else:
            reply = gpt.chat.completions.create(**options).choices[0].message
        if not reply.tool_calls:
            return reply.content
        call = reply.tool_calls[0]
        messages.append({"role": "tool", "tool_call_id": call.id, "content": lookup(**json.loads(call.function.arguments))})


def responses(stream):
    items = [{"role": "user", "content": "Weather?"}]
    while True:
        options = dict(model="test", input=items, tools=[{"type": "function", "name": "lookup", "parameters": SCHEMA}])
        if stream:
            with gpt.responses.stream(**options) as events:
                reply = events.get_final_response()
        else:
            reply = gpt.responses.create(**options)
        call = reply.output[-1]
        if call.type != "function_call":
            return reply.output_text
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": lookup(**json.loads(call.arguments))})


def messages(stream):
    history = [{"role": "user", "content": "Weather?"}]
    while True:
        options = dict(model="test", max_tokens=100, messages=history, tools=[{"name": "lookup", "input_schema": SCHEMA}])
        if stream:
            with claude.messages.stream(**options) as events:
                block = events.get_final_message().content[-1]
        else:
            block = claude.messages.create(**options).content[-1]
        if block.type != "tool_use":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": lookup(**block.input)}
        history.append({"role": "user", "content": [result]})


for converse in (chat, responses, messages):
    for stream in (False, True):
        print(converse(stream))
try:
    gpt.chat.completions.create(model="overloaded", messages=[])
except openai.RateLimitError as error:
    print(error.status_code)
