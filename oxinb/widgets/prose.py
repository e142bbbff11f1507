"""Sentences as the explorer shows them: where one names an argument or a function, it names the control instead."""

import re

from oxinb.results.findings import Audience, Remedy
from oxinb.wording import listing

ALLOWING = {
    "pin": "fixed sizes",
    "steady-shapes": "slow changes of size",
    "float16": "float16",
    "narrow": "narrower types",
    "split": "a split with the CPU",
    "noise": "noise as an input",
    "runtime": "another runtime",
    "int8": "8-bit weights",
    "int4": "4-bit weights",
}
ARGUMENTS = {
    "shapes": "sizes (under Options)",
    "inputs": "Inputs (under Options)",
    "steps": "Steps (under Options)",
    "pin": "Options, Pin shapes",
    "seconds": "Seconds (under Options)",
    "metric": "metric (Options, Judge by)",
    "outputs": "a change under Outputs",
    "allow": "Allow",
    "max_length": "a fixed cache",
}
FUNCTIONS = {
    "place": "The graph",
    "devices": "The provider switch",
    "advise": "Advise",
    "isolate": "Isolate the fault",
}
MEMBERS = {"table": "the table", "causes": "the table of causes", "best": "the best"}
# Python's own syntax: a keyword with its value, a call of oxinb, or an attribute without its object.
# What stands in quotes is the user's own, and is matched only to be passed over.
_CODE = re.compile(
    r"(?P<quoted>(?<!\w)'.+?'(?!\w))|"
    rf"(?<![\w'\"/.-])(?:(?P<argument>{'|'.join(ARGUMENTS)})=(?P<value>\{{.*?\}}|\(.*?\)|\[.*?\]|True|\d+|(?![\w'\"]))"
    rf"|oxinb\.(?P<function>{'|'.join(FUNCTIONS)})\b(?:\(\w*\))?|\.(?P<member>{'|'.join(MEMBERS)})\b)"
)


def for_the_explorer(text: str) -> str:
    """Errors and saved tables are plain text, written for a notebook's reader."""
    for remedy in Remedy:
        text = text.replace(remedy.words(), remedy.words(Audience.WIDGET))
    return _CODE.sub(_control, text)


def _control(code: re.Match[str]) -> str:
    if code["quoted"]:
        return code["quoted"]
    if code["argument"] == "allow" and (costs := re.findall(r"[\w-]+", code["value"])):
        return f"Allow: {listing(ALLOWING.get(each, each) for each in costs)}"
    if code["argument"] and code["value"].isdigit():
        return f"{ARGUMENTS[code['argument']]} of {code['value']}"
    return ARGUMENTS.get(code["argument"]) or FUNCTIONS.get(code["function"]) or MEMBERS[code["member"]]
