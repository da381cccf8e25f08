import math

import torch

from datamodules.captions.cleaning import clean
from datamodules.vocabulary import UNKNOWN, Vocabulary
from lightning_modules.blocks.decoders import FcDecoder


def test_an_untrained_decoder_already_knows_how_common_real_words_are(real_data):
    lines = (real_data / "flickr8k" / "Flickr8k.token.txt").read_text().splitlines()
    captions = [clean(line.partition("\t")[2]) for line in lines]
    vocabulary = Vocabulary.from_captions(captions)
    tokens = torch.from_numpy(vocabulary.encode([captions]).with_end().words)
    shares = tokens.where(tokens < len(vocabulary), UNKNOWN).bincount() / len(tokens)
    guess = FcDecoder(len(vocabulary), 4, 4, 4, dropout=0).to_words.bias.log_softmax(dim=0)
    best, flat = torch.special.entr(shares).sum(), math.log(len(vocabulary))
    assert -(shares * guess).sum() - best < 0.1 * (flat - best)
