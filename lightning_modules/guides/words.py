"""Knowledge from outside the dataset: how well each word fits the picture, by a text tower."""

from torch import Tensor
from torch.nn.functional import layer_norm, normalize, pad

from datamodules.batch import Images
from datamodules.vocabulary import FIRST_WORD
from lightning_modules.guides.guide import WordGuide
from lightning_modules.guides.text_tower import TextTower
from lightning_modules.guides.training_set import TrainingSet


class Words(WordGuide):
    """The cosine with "a photo of WORD", standardised over the training images and then over the words.

    Args:
        text_tower: The model that made the images' global vectors, if the dataset does not record it.
    """

    projection: Tensor  # (pooled width, embedding width)
    mean: Tensor  # of the training images' embeddings
    words: Tensor  # (words, embedding width), each divided by the spread of its cosines

    def __init__(self, text_tower: str | None = None) -> None:
        super().__init__()
        self.text_tower = text_tower

    def fit(self, train: TrainingSet) -> None:
        tower = TextTower(train, self.text_tower)
        # A piece such as "fr" means nothing to the tower, so it is scored as "frisbee".
        whole = train.vocabulary.whole_words(caption for own in train.captions for caption in own)
        words = tower.embed([f"a photo of {word}" for word in whole]).float()
        images = normalize(train.pooled.float() @ tower.image_projection)
        variance = ((words @ images.T.cov(correction=0)) * words).sum(dim=1, keepdim=True)
        self.register_buffer("projection", tower.image_projection)
        self.register_buffer("mean", images.mean(dim=0))
        self.register_buffer("words", words * variance.clamp(min=1e-12).rsqrt())

    def forward(self, images: Images, positions: Tensor | None = None) -> Tensor:
        embeddings = normalize(images.pooled.to(self.mean.dtype) @ self.projection)
        scores = (embeddings - self.mean) @ self.words.T
        return pad(layer_norm(scores, scores.shape[1:]), (FIRST_WORD, 0))
