"""Class-conditional DANN, by Li et al., in DomainBed's form."""

from torch import Tensor, nn

from shiftproof.core.algorithms.generalisation.dann import DANN


class CDANN(DANN):
    def new_discriminator(self) -> nn.Module:
        head = self.network.head
        self.layers = super().new_discriminator()
        self.embedding = nn.Embedding(head.out_features, head.in_features)
        return nn.ModuleList([self.layers, self.embedding])

    def guess(self, features: Tensor, labels: Tensor) -> Tensor:
        logits: Tensor = self.layers(features + self.embedding(labels))
        return logits

    def pooled(self, errors: Tensor, labels: Tensor) -> Tensor:
        classmates = (labels[:, None] == labels).sum(dim=1)
        return (errors / classmates).sum() / self.embedding.num_embeddings
