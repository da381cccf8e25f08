"""Synthetic pictures with captions, for the demo: one coloured shape on a plain ground."""

import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from datamodules.atomic import write_json

SIDE = 96
COLOURS = {"red": (220, 40, 40), "yellow": (245, 215, 40), "blue": (40, 80, 225), "purple": (160, 50, 190)}
GROUNDS = {"grass": (70, 150, 70), "sand": (205, 180, 135), "snow": (240, 240, 245), "asphalt": (55, 55, 60)}
SHAPES = {"ball": ("ball", "circle"), "pole": ("pole", "post"), "plank": ("plank", "board")}
PLACES = {"top left": (1, 1), "top right": (3, 1), "bottom left": (1, 3), "bottom right": (3, 3)}
SENTENCES = (
    "A {colour} {shape} on the {ground} at the {place}.",
    "A {colour} {shape} on the {ground}.",
    "There is a {colour} {shape} at the {place}.",
    "A {colour} {shape} lies on the {ground} at the {place}.",
    "At the {place}, a {colour} {shape} on the {ground}.",
    "A {shape} at the {place} of the {ground}.",
    "One {colour} {shape} on the {ground} at the {place}.",
)


@dataclass(frozen=True)
class Scene:
    colour: str
    shape: str
    ground: str
    place: str

    def draw(self, chance: random.Random) -> Image.Image:
        def varied(colour: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(min(max(channel + chance.randint(-12, 12), 0), 255) for channel in colour)

        picture = Image.new("RGB", (SIDE, SIDE), varied(GROUNDS[self.ground]))
        x, y = (quarter * SIDE / 4 + chance.uniform(-3, 3) for quarter in PLACES[self.place])
        long = chance.uniform(16, 20)
        across, down = {"ball": (long, long), "pole": (long / 3, long), "plank": (long, long / 3)}[self.shape]
        pen = ImageDraw.Draw(picture)
        outline = pen.ellipse if self.shape == "ball" else pen.rectangle
        outline((x - across, y - down, x + across, y + down), fill=varied(COLOURS[self.colour]))
        return picture

    def captions(self, chance: random.Random) -> list[str]:
        return [
            sentence.format(**vars(self) | {"shape": chance.choices(SHAPES[self.shape], weights=(4, 1))[0]})
            for sentence in chance.sample(SENTENCES, 5)
        ]


def draw_scenes(folder: Path, train: int, val: int, test: int) -> Path:
    """Writes `folder`/images and a caption file in Karpathy's format, which it returns."""
    chance = random.Random(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    records = []
    for number, split in enumerate(["train"] * train + ["val"] * val + ["test"] * test):
        scene = Scene(*(chance.choice(list(choices)) for choices in (COLOURS, SHAPES, GROUNDS, PLACES)))
        name = f"{split}-{number:04}.png"
        scene.draw(chance).save(folder / "images" / name)
        sentences = [{"raw": caption} for caption in scene.captions(chance)]
        records.append({"imgid": number, "filename": name, "split": split, "sentences": sentences})
    write_json(folder / "captions.json", {"dataset": "scenes", "images": records})
    return folder / "captions.json"
