"""Training methods, by the name that the setting `method` takes."""

from carjax.methods.base import Method
from carjax.methods.card import Card
from carjax.methods.card_tdc import CardTdc
from carjax.methods.self_training import SelfTraining
from carjax.methods.supervised import Supervised
from carjax.methods.tdc import Tdc
from carjax.methods.unimatch import UniMatch

METHODS: dict[str, type[Method]] = {
    "supervised": Supervised,
    "self_training": SelfTraining,
    "card": Card,
    "tdc": Tdc,
    "unimatch": UniMatch,
    "card_tdc": CardTdc,
}
