"""Where the public datasets are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Archive:
    url: str
    checksum: str | None
    unpack_to: str
    size: int | None = None  # In bytes. With it, a wrong file is refused before all of it has come.

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class PublicDataset:
    archives: tuple[Archive, ...]
    captions: str | None  # None for what is not prepared.
    terms: str


COCO = "http://images.cocodataset.org"  # Its publishers give these addresses without TLS.
FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
KARPATHY = Archive(
    "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    "sha256:4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
    "karpathy",
    size=36_745_453,
)
COCO_ANNOTATIONS = Archive(
    f"{COCO}/annotations/annotations_trainval2014.zip", "md5:0a379cfc70b0e71301e0f377548639bd", "."
)
CHAIR_SYNONYMS = Archive(
    "https://raw.githubusercontent.com/LisaAnne/Hallucination/6e4d33c4bedf6dfcd24c61bf527f40714717be47/data/synonyms.txt",
    "sha256:b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2",
    "annotations",
)

CATALOGUE = {
    "coco": PublicDataset(
        archives=(
            KARPATHY,
            COCO_ANNOTATIONS,
            Archive(f"{COCO}/zips/val2014.zip", "md5:a3d79f5ed8d289b7a7554ce06a5782b3", "images"),
            Archive(f"{COCO}/zips/train2014.zip", "md5:0da8c0bd3d6becc4dcb32757491aca88", "images"),
        ),
        captions="karpathy/dataset_coco.json",
        terms="COCO's annotations are licensed under CC BY 4.0, and each photograph has its owner's licence.",
    ),
    "flickr8k": PublicDataset(
        archives=(
            KARPATHY,
            Archive(f"{FLICKR8K}/Flickr8k_text.zip", "md5:bf6c1abcb8e4a833b7f922104de18627", "text"),
            Archive(f"{FLICKR8K}/Flickr8k_Dataset.zip", "md5:f18a1e2920de5bd84dae7cf08ec78978", "images"),
        ),
        captions="karpathy/dataset_flickr8k.json",
        terms="Each photograph in Flickr8k has its owner's licence, and most of those are non-commercial.",
    ),
    "chair": PublicDataset(
        archives=(COCO_ANNOTATIONS, CHAIR_SYNONYMS),
        captions=None,
        terms="COCO's annotations are licensed under CC BY 4.0, and the synonyms are from Rohrbach et al. "
        "2018.",
    ),
}
