"""Different pydantic models, of the kinds that programs ask a language model to fill in.

    python tests/schemas.py [COUNT [SEED]]

prints a line {"schema": ..., "text": ...} for each. The text is an instance of the model.
"""

import datetime as dt
import json
import random
import sys
import uuid
from enum import Enum
from ipaddress import IPv4Address
from typing import Annotated, Literal

from pydantic import AnyUrl, ConfigDict, Field, create_model

SUBJECTS = [
    "Invoice",
    "Patient",
    "Recipe",
    "Flight",
    "Ticket",
    "Article",
    "Contract",
    "Employee",
    "Shipment",
    "Lesson",
    "Review",
    "Incident",
    "Property",
    "Experiment",
    "Meeting",
    "Album",
    "Claim",
    "Repository",
    "Survey",
    "Itinerary",
]
PARTS = [
    "Address",
    "Item",
    "Contact",
    "Step",
    "Source",
    "Payment",
    "Finding",
    "Option",
    "Period",
    "Owner",
    "Attachment",
]
ROLES = [
    "primary",
    "billing",
    "previous",
    "expected",
    "final",
    "internal",
    "local",
    "requested",
    "estimated",
]
NAMES = ["Amber Fields", "North Gate", "Zürich Süd", "Blue Heron", "東京支店", "Route 66"]
SENTENCES = [
    "The delivery arrived two days late, and one of the boxes was open.",
    "Revenue rose by 12% over the quarter, mostly from renewals.",
    'The note on the door said "back at noon".',
    "Stir over a low heat until the sauce thickens.\nServe at once.",
    "No further action is needed unless the symptoms return.",
    "The café is a ten-minute walk from the station.",
]
CHOICES = {
    "status": ["draft", "pending", "approved", "rejected", "archived"],
    "priority": ["low", "medium", "high", "critical"],
    "sentiment": ["positive", "neutral", "negative"],
    "currency": ["USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "INR"],
    "unit": ["g", "kg", "ml", "l", "piece"],
    "channel": ["email", "phone", "chat", "in_person"],
}
PATTERNS = {
    "sku": (r"^[A-Z]{3}-\d{4,6}$", "KLM-20417"),
    "postcode": (r"^\d{5}(-\d{4})?$", "30301-1200"),
    "phone": (r"^\+?[0-9 ]{7,15}$", "+1 555 0100"),
    "colour": (r"^#[0-9a-fA-F]{6}$", "#1e90ff"),
    "slug": (r"^[a-z0-9]+(?:-[a-z0-9]+)*$", "spring-sale-2"),
    "version": (r"^\d+\.\d+\.\d+$", "2.14.0"),
}
FORMATS = {
    "date": (dt.date, "2024-02-29"),
    "created_at": (dt.datetime, "2025-06-01T14:30:00Z"),
    "duration": (dt.timedelta, "PT1H30M"),
    "id": (uuid.UUID, "3f2b8c1e-7a4d-4e9b-9c55-0d6e1f2a3b4c"),
    "link": (AnyUrl, "https://example.com/reports/2025?page=2"),
    "host": (IPv4Address, "192.0.2.17"),
}


class Maker:
    """Each kind of field is a method that returns a name, a type and a value."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.count = 0

    def pick(self, options):
        return self.dice.choice(list(options))

    def class_name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def label(self, _):
        return self.pick(["name", "title", "city", "company", "author"]), str, self.pick(NAMES)

    def prose(self, _):
        text = " ".join(self.dice.sample(SENTENCES, self.dice.randint(1, 3)))
        return self.pick(["summary", "description", "reasoning", "notes"]), str, text

    def short_text(self, _):
        limits = Field(min_length=1, max_length=self.pick([80, 100, 200, 255, 500]))
        return self.pick(["headline", "comment"]), Annotated[str, limits], self.pick(SENTENCES)

    def integer(self, _):
        return self.pick(["count", "quantity", "page"]), int, self.dice.randint(0, 5000)

    def bounded_integer(self, _):
        name, low, high = self.pick([("age", 0, 120), ("rating", 1, 5), ("year", 1900, 2100)])
        return name, Annotated[int, Field(ge=low, le=high)], self.dice.randint(low, high)

    def number(self, _):
        name, limits, high = self.pick(
            [
                ("amount", Field(), 9000),
                ("price", Field(gt=0), 500),
                ("confidence", Field(ge=0, le=1), 1),
                ("latitude", Field(ge=-90, le=90), 90),
            ]
        )
        return name, Annotated[float, limits], round(self.dice.uniform(0.01, high), 2)

    def flag(self, _):
        return self.pick(["is_active", "verified", "urgent"]), bool, self.pick([True, False])

    def choice(self, _):
        name, words = self.pick(CHOICES.items())
        named = Enum(self.class_name(name.title()), {word: word for word in words}, type=str)
        return name, self.pick([named, Literal[tuple(words)]]), self.pick(words)

    def patterned(self, _):
        name, (pattern, value) = self.pick(PATTERNS.items())
        return name, Annotated[str, Field(pattern=pattern)], value

    def formatted(self, _):
        name, (kind, value) = self.pick(FORMATS.items())
        return name, kind, value

    def words(self, _):
        kind = Annotated[list[str], self.pick([Field(), Field(min_length=1, max_length=10)])]
        return self.pick(["tags", "keywords", "aliases"]), kind, self.dice.sample(NAMES, 3)

    def mapping(self, _):
        return self.pick(
            [
                ("scores", dict[str, float], {"clarity": 0.8, "depth": 0.65}),
                ("metadata", dict, {"source": "import", "attempts": [1, 2], "checked": None}),
                ("position", tuple[float, float], [48.85, 2.35]),
                ("reference", int | str, "A-17"),
            ]
        )

    def part(self, depth):
        stem = self.pick(PARTS)
        return stem.lower(), *self.model(stem, depth + 1)

    def parts(self, depth):
        name, kind, value = self.part(depth)
        return f"{name}_list", list[kind], [value] * self.dice.randint(1, 3)

    def tagged_union(self, depth):
        tags = self.dice.sample(["create", "update", "search", "notify"], 2)
        (one, value), (other, _) = (self.model(tag.title(), depth + 1, tag) for tag in tags)
        return "action", Annotated[one | other, Field(discriminator="kind")], value

    def tree(self, _):
        name = self.class_name("Section")
        kind = create_model(name, heading=(str, ...), children=(list[name], ...))
        leaves = [{"heading": heading, "children": []} for heading in self.dice.sample(NAMES, 2)]
        return "outline", kind, {"heading": self.pick(NAMES), "children": leaves}

    def field(self, depth):
        kinds = [self.label] * 3 + [self.prose, self.choice, self.number] * 2
        kinds += [self.short_text, self.integer, self.bounded_integer, self.flag]
        kinds += [self.patterned, self.formatted, self.words, self.mapping]
        if depth < 2:
            kinds += [self.part, self.parts]
        if depth == 0:
            kinds += [self.parts, self.tagged_union, self.tree]
        return self.pick(kinds)(depth)

    def model(self, stem, depth=0, tag=None):
        """A model and an instance, as plain data."""
        fields, instance = {}, {}
        if tag:
            fields["kind"], instance["kind"] = (Literal[tag], ...), tag
        for _ in range(self.dice.randint(2, 5) if depth else self.dice.randint(3, 12)):
            name, kind, value = self.field(depth)
            if name in fields or self.dice.random() < 0.2:
                name = f"{self.pick(ROLES)}_{name}"
            about = f"The {name.replace('_', ' ')} of the {stem.lower()}."
            if self.dice.random() < 0.25:
                fields[name] = (kind | None, Field(None, description=about))
                instance[name] = self.pick([value, value, None])
            else:
                fields[name], instance[name] = (kind, Field(description=about)), value
        config = ConfigDict(extra=self.pick(["ignore", "forbid"]))
        return create_model(self.class_name(stem), __config__=config, **fields), instance


def models(count=100, seed=0):
    """Yields each model with the text of an instance, on one line or indented."""
    maker = Maker(seed)
    for index in range(count):
        model, instance = maker.model(SUBJECTS[index % len(SUBJECTS)])
        text = json.dumps(instance, ensure_ascii=False, indent=maker.pick([None, None, 2]))
        model.model_validate_json(text)
        yield model, text


if __name__ == "__main__":
    for model, text in models(*map(int, sys.argv[1:])):
        print(json.dumps({"schema": model.model_json_schema(), "text": text}))
