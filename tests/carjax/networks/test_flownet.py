import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from carjax import UserError
from carjax.networks.flownet import FlowNet
from carjax.networks.pretrained import load_flow
from carjax.networks.variables import Blueprint
from tests import reference


def test_flownet_matches_the_published_network(tmp_path):
    published = reference.outputs("flownet")
    save_file(reference.tensors("flownet"), tmp_path / "flow.safetensors")
    network = Blueprint(lambda rngs: FlowNet(rngs=rngs))
    variables = network.shapes.filled_from(load_flow(str(tmp_path / "flow.safetensors")))
    pairs = np.float32(np.random.RandomState(0).uniform(0, 1, published["input_shape"]))
    flow = jax.jit(lambda variables: network.bind(variables)(pairs).flow)(variables)
    np.testing.assert_allclose(flow, published["output"], atol=1e-5)
    assert sum(x.size for x in variables.params.values()) == 5_462_674


def test_other_weights_are_refused(tmp_path):
    tensors = reference.tensors("flownet")
    del tensors["deconv5.0.bias"]
    tensors["conv1.0.weight"] = tensors["conv1.0.weight"][:, :3].copy()
    save_file(tensors, tmp_path / "flow.safetensors")
    with pytest.raises(UserError, match=r"video\.flow.*conv1\.0\.weight, deconv5\.0\.bias"):
        load_flow(str(tmp_path / "flow.safetensors"))
    with pytest.raises(UserError, match=r"video\.flow is 'flownet', and there is no such file"):
        load_flow("flownet")


def test_an_untrained_network_is_announced(caplog):
    assert load_flow("dis") == {}
    assert not caplog.text
    assert load_flow("untrained") == {}
    assert "untrained" in caplog.text
