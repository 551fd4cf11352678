"""Learned responses of type M (memory): learn where each kind of note is filed."""

import tempfile
from pathlib import Path

from cortex.fabric import Fabric, message_features

asked = []


def ask_model(features):
    """Stands in for a model, which would be shown the note."""
    asked.append(features)
    return "snippets.md" if features["has_code"] else "journal.md"


notes = [text for day in range(1, 11) for text in (f"Day {day}: shipped.", f"Run `make step{day}` first.")]

with tempfile.TemporaryDirectory() as directory, Fabric(f"{directory}/reflexes.db") as fabric:
    for note in notes:
        name = fabric.route("M", message_features(note, source="notes"), fallback=[ask_model])
        with Path(directory, name).open("a") as file:
            print(note, file=file)
    for path in sorted(Path(directory).glob("*.md")):
        print(f"{path.name}: {len(path.read_text().splitlines())} notes")
    print(f"the model was asked {len(asked)} times")
