"""How guides reach a decoder: at its logits through learned gates, and at its input as in LTG's Eq. 5."""

import torch
from torch import Tensor, nn

BEST_WORDS = 32


class GuideGates(nn.Module):
    """Both ways start at zero, so a guided model starts as its control."""

    def __init__(self, guides: int, width: int, embedding_width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, guides)
        self.to_input = nn.Linear(guides * embedding_width, embedding_width, bias=False)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def guidance(self, scores: Tensor, embed: nn.Embedding) -> Tensor:
        """From (images, guides, vocabulary) scores, a vector for each image to add to its words."""
        best = scores.topk(min(BEST_WORDS, scores.size(2)))
        shares = best.values.softmax(dim=2).to(embed.weight.dtype)
        return self.to_input((shares[..., None] * embed(best.indices)).sum(dim=2).flatten(1))

    def forward(self, logits: Tensor, hidden: Tensor, scores: Tensor, image: Tensor) -> Tensor:
        """logits + Σ gate(h) × score, for rows that each belong to an `image`."""
        own = image[:, None] == torch.arange(len(scores), device=image.device)
        # Zero for the other images, so that one product does it. A gather would make (rows, guides, words).
        gates = own[..., None] * self.gate(hidden)[:, None]
        return torch.addmm(logits, gates.flatten(1), scores.flatten(0, 1))
