"""Write the Keras files in this folder, each with its own outputs. It needs tensorflow, tf_keras and tf2onnx."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
import tf_keras

FOLDER = Path(__file__).parent
generator = np.random.default_rng(0)


def build(api):
    layers = api.layers
    state, picture = api.Input((3,)), api.Input((4, 4, 2))
    seen = api.Sequential(
        [api.Input((4, 4, 2)), layers.Conv2D(2, 2, padding="same"), layers.MaxPooling2D(), layers.Flatten()]
    )(picture)
    hidden = layers.BatchNormalization()(layers.Dense(3, "elu")(layers.Concatenate()([seen, state])))
    hidden = layers.Dropout(0.5)(layers.LayerNormalization()(layers.Add()([state, hidden])))
    shaped = [layers.Activation(name)(hidden) for name in ("hard_sigmoid", "swish", "gelu", "softmax")]
    joined = layers.Concatenate()([*shaped, layers.LeakyReLU(0.3)(hidden), layers.PReLU()(hidden)])
    model = api.Model([state, picture], [1 - 2.0 * layers.Dense(2, use_bias=False)(joined), hidden])
    model.set_weights([generator.uniform(0.0 if "variance" in w.name else -1.0, 1.0, w.shape) for w in model.weights])
    return model


points = generator.normal(size=(10, 35)).astype(np.float32)
for version, api in ((2, tf_keras), (3, keras)):
    model = build(api)
    model.save(FOLDER / f"keras{version}.h5")
    model.save(FOLDER / f"keras{version}.keras")
    first, second = model([points[:, :3], points[:, 3:].reshape(-1, 4, 4, 2)])
    np.savez(FOLDER / f"keras{version}.npz", points=points, output=first, output2=second)
signature = [tf.TensorSpec(tensor.shape) for tensor in model.inputs]
tf2onnx.convert.from_function(tf.function(lambda *x: model(list(x))), signature, output_path=FOLDER / "keras3.onnx")
