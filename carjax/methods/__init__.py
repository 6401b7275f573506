"""Training methods, by the name that the setting `method` takes."""

from carjax.methods.base import Method
from carjax.methods.cac import Cac
from carjax.methods.card import Card
from carjax.methods.card_tdc import CardTdc
from carjax.methods.cct import Cct
from carjax.methods.cps import Cps
from carjax.methods.ifr import Ifr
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
    "ifr": Ifr,
    "cps": Cps,
    "cct": Cct,
    "cac": Cac,
}
