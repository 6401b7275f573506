import jax
import numpy as np

from carjax.ops import views

KEY = jax.random.key(0)

jitter_colors = jax.jit(views.jitter_colors, static_argnums=2)


def test_no_jitter_leaves_the_colours(rng):
    images = rng.integers(256, size=(2, 4, 4, 3), dtype=np.uint8)
    np.testing.assert_array_equal(jitter_colors(KEY, images, 0.0), np.float32(images), strict=True)


def test_jitter_recolours_four_images_in_five_and_moves_no_pixel():
    images = np.tile(np.uint8([[250, 40, 0], [9, 90, 200], [250, 40, 0]]), (500, 1, 1, 1))
    jittered = np.asarray(jitter_colors(KEY, images, 0.4))
    changed = np.abs(jittered - images).max((1, 2, 3)) > 0.01
    assert 0.74 < changed.mean() < 0.86
    assert (jittered.min(), jittered.max()) == (0, 255)
    np.testing.assert_array_equal(jittered[:, :, 0], jittered[:, :, 2])


def test_boxes_are_rectangles_over_a_fifth_to_a_half_of_the_image():
    boxes = np.asarray(jax.jit(views.random_boxes, static_argnums=1)(KEY, (200, 60, 90)))
    rows, columns = boxes.any(2), boxes.any(1)
    np.testing.assert_array_equal(boxes, rows[:, :, None] & columns[:, None])
    for span in (rows, columns):
        np.testing.assert_array_equal(np.diff(span, prepend=False, append=False).sum(1), 2)
    areas = boxes.mean((1, 2))
    np.testing.assert_allclose([areas.min(), areas.max()], [0.2, 0.5], atol=0.02)


def test_each_image_gives_half_its_classes_whole_and_nothing_ignored():
    labels = np.tile(np.uint8([0, 1, 2, 255]), (400, 2, 1))
    regions = np.asarray(jax.jit(views.random_classes, static_argnums=2)(KEY, labels, 3))
    np.testing.assert_array_equal(regions[:, 0], regions[:, 1])
    np.testing.assert_allclose(regions[..., :3].mean((0, 1)), 0.5, atol=0.08)
    assert not regions[..., 3].any()


def test_pasting_treats_images_and_labels_alike(rng):
    region = rng.random((2, 3, 3)) < 0.5
    source, target = ((np.full((2, 3, 3, 3), value), np.full((2, 3, 3), value)) for value in (1, 0))
    images, labels = jax.jit(views.paste)(region, source, target)
    np.testing.assert_array_equal(labels, region)
    np.testing.assert_array_equal(images, np.stack(3 * [region], -1))


def test_interleaving_alternates_rows_and_can_be_undone(normal):
    batches = normal(3, 2, 4)
    joined = jax.jit(views.interleave)(*batches)
    np.testing.assert_array_equal([np.asarray(joined)[i::3] for i in range(3)], batches)
    np.testing.assert_array_equal(
        jax.jit(views.deinterleave, static_argnums=1)(joined, (len(batches[0]),) * 3), batches
    )


def test_a_longer_batch_gives_more_rows_at_a_time():
    short, long = np.arange(2), np.arange(10, 16)
    joined = views.interleave(short, long)
    np.testing.assert_array_equal(joined, [0, 10, 11, 12, 1, 13, 14, 15])
    assert [part.tolist() for part in views.deinterleave(joined, (2, 6))] == [short.tolist(), long.tolist()]


def test_half_of_unimatchs_boxes_are_empty_and_the_rest_fit_with_a_uniform_area():
    areas = np.asarray(
        jax.jit(lambda key: views.unimatch_boxes(key, (600, 100, 100)).mean((1, 2)))(jax.random.key(0))
    )
    assert abs(np.mean(areas == 0) - 0.5) < 0.06
    np.testing.assert_allclose(np.quantile(areas[areas > 0], [0, 0.5, 1]), [0.02, 0.21, 0.4], atol=0.025)


def test_two_views_share_out_the_channels_but_half_of_the_images_keep_all():
    first, second = np.asarray(views.complementary_masks(jax.random.key(0), 5, 200))
    np.testing.assert_array_equal(first + second, 2)
    spared = (first == 1).all(1)
    assert spared.sum() == 2
    assert set(first[~spared].ravel()) == {0, 2}


def test_pasting_moves_encoded_patches_with_their_centres():
    region = np.zeros((1, 8, 12), bool)
    region[:, :3, 5:] = True
    source, target = (views.Encoded(np.full((1, 8, 12, 3), x), np.full((1, 2, 3, 5), x)) for x in (1, 0))
    pasted = views.paste(region, source, target)
    np.testing.assert_array_equal(pasted.pixels[..., 0], region)
    np.testing.assert_array_equal(pasted.tokens[0, ..., 0], [[0, 1, 1], [0, 0, 0]])
