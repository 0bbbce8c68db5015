"""A travel agent that recommends a hotel which has closed. Run it through stand_in.py."""

import json
import os
from urllib.parse import urlencode
from urllib.request import urlopen

from openai import OpenAI

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]},
        },
    }
    for name, argument, description in [
        ("search_hotels", "city", "List a city's hotels, with their ratings."),
        ("get_weather", "city", "Tell this weekend's weather in a city."),
    ]
]


def fetch(path, **query):
    with urlopen(f"{os.environ['TRAVEL_API']}/{path}?{urlencode(query)}", timeout=30) as reply:
        return json.load(reply)


def search_hotels(city):
    return fetch("search", city=city)["hotels"]


def get_weather(city):
    return fetch("weather", city=city)["forecast"]


def recommend(question):
    client = OpenAI()
    tools = {"search_hotels": search_hotels, "get_weather": get_weather}
    messages = [
        {"role": "system", "content": "You are a travel agent. Answer with the name of one hotel."},
        {"role": "user", "content": question},
    ]
    while True:
        reply = client.chat.completions.create(model="stand-in", messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for request in reply.tool_calls:
            result = tools[request.function.name](**json.loads(request.function.arguments))
            messages.append({"role": "tool", "tool_call_id": request.id, "content": json.dumps(result)})


def main():
    hotel = recommend("Where should I stay in Lisbon this weekend?")
    print("Recommended:", hotel)
    status = fetch("status", hotel=hotel)["status"]
    if status != "open":
        raise RuntimeError(f"cannot book {hotel}: it is {status}")
    print("Booked.")


if __name__ == "__main__":
    main()
