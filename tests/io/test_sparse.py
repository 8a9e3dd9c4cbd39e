"""Sparse matrices and AnnData, in memory and in files."""

import re
import shutil

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

import kdask
from kdask import DataError
from tests.io.reading import make_matrix, open_and_read, open_test_source, read_batches

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DENSE = np.random.default_rng(0).poisson(0.2, (600, 30)).astype("f4")
DENSE[200:230] = 0
CSR = scipy.sparse.csr_array(DENSE)
PCA_SCORES = make_matrix(600, 3)


def read_dense(source):
    """Read the sparse `source` into one dense matrix."""
    assert source.sparse
    return scipy.sparse.vstack([batch.features for batch in read_batches(source)]).toarray()


def make_anndata(matrix, **kwargs):
    """Return an AnnData of `matrix` with named rows and columns, and a categorical `obs`."""
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"kind": pd.Categorical(list("abc") * 200)}, [f"c{i}" for i in range(600)])
    return anndata.AnnData(matrix, obs, pd.DataFrame(index=[f"g{i}" for i in range(30)]), **kwargs)


def make_anndata_inputs(adata, directory):
    """Return `adata` in memory, as .h5ad and Zarr paths in `directory`, and backed."""
    import anndata

    adata.write_h5ad(directory / "a.h5ad")
    adata.write_zarr(directory / "a.zarr")
    return (
        adata,
        directory / "a.h5ad",
        directory / "a.zarr",
        anndata.read_h5ad(directory / "a.h5ad", "r"),
    )


def test_matrices_in_memory_and_on_dask(small_blocks):
    blocks = [
        da.from_array(DENSE, chunks).map_blocks(scipy.sparse.csr_matrix) for chunks in (70, 20)
    ]
    for data in (CSR, CSR.tocsc(), scipy.sparse.coo_matrix(CSR.astype("i8")), *blocks):
        assert_array_equal(read_dense(open_test_source(data)), DENSE)
    assert_array_equal(read_dense(open_test_source(CSR, columns=[7, 2])), DENSE[:, [7, 2]])


def test_suggested_sparse_meta_makes_array_readable():
    x = da.from_array(DENSE, (200, 30)).map_blocks(scipy.sparse.csr_array, meta=DENSE[:0])
    with pytest.raises(DataError, match="meta is dense") as error_info:
        open_and_read(x)
    corrected = eval(
        re.search("Set the meta: (.*).", str(error_info.value))[1], {"x": x, "scipy": scipy}
    )
    assert_array_equal(read_dense(open_test_source(corrected)), DENSE)


def test_duplicate_entries_are_summed_without_modifying_input():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    (batch,) = read_batches(open_test_source(matrix))
    assert batch.features.data.tolist() == [2, 5]
    assert matrix.indices.tolist() == [1, 0, 1]


def test_sparse_column_limit():
    assert open_test_source(scipy.sparse.eye_array(5, 10**6)).nbytes < 1_000
    with pytest.raises(DataError, match="limit"):
        open_test_source(scipy.sparse.eye_array(5, 10**9))


def test_npz_files(tmp_path, small_blocks):
    for matrix in (CSR, CSR.tocsc()):
        scipy.sparse.save_npz(tmp_path / "a.npz", matrix)
        assert_array_equal(read_dense(open_test_source(tmp_path / "a.npz")), DENSE)
    scipy.sparse.save_npz(tmp_path / "a.npz", CSR.tocoo())
    with pytest.raises(DataError, match="coo") as error_info:
        open_test_source(tmp_path / "a.npz")
    assert_array_equal(
        read_dense(open_test_source(eval(re.search("Pass (.*).", str(error_info.value))[1]))), DENSE
    )


@pytest.mark.parametrize("matrix", [CSR, CSR.tocsc(), DENSE], ids=["csr", "csc", "dense"])
def test_anndata_without_pca_uses_x(matrix, tmp_path, small_blocks):
    for data in make_anndata_inputs(make_anndata(matrix), tmp_path):
        source = open_test_source(data)
        assert source.description.startswith("X of ")
        assert source.names[:2] == ("g0", "g1")
        assert_array_equal(read_dense(source) if source.sparse else open_and_read(data), DENSE)
        assert source.sparse == (matrix is not DENSE)


def test_anndata_uses_pca_with_obs_metadata(tmp_path, small_blocks):
    for data in make_anndata_inputs(make_anndata(CSR, obsm={"X_pca": PCA_SCORES}), tmp_path):
        source = open_test_source(data)
        assert "X_pca" in source.description
        batches = read_batches(source)
        assert_array_equal(np.vstack([batch.features for batch in batches]), PCA_SCORES)
        kinds = [kind for batch in batches for kind in batch.metadata_columns["kind"].to_pylist()]
        assert kinds == list("abc") * 200
    assert_array_equal(read_dense(open_test_source(tmp_path / "a.zarr/X")), DENSE)


@pytest.mark.parametrize("name", ["data", "indices", "indptr"])
def test_partially_written_sparse_store_raises(name, tmp_path):
    group = zarr.create_group(
        tmp_path, attributes={"encoding-type": "csr_matrix", "shape": CSR.shape}
    )
    for array_name in ("data", "indices", "indptr"):
        group.create_array(array_name, data=getattr(CSR, array_name), chunks=(100,))
    assert_array_equal(read_dense(open_test_source(tmp_path)), DENSE)
    (tmp_path / name / "c/2").unlink()
    with pytest.raises(DataError, match="incomplete or corrupt"):
        read_dense(open_test_source(tmp_path))
    shutil.rmtree(tmp_path / name / "c")
    with pytest.raises(DataError, match="incomplete or corrupt"):
        read_dense(open_test_source(tmp_path))


def test_h5ad_is_clustered_and_labeled(tmp_path):
    rng = np.random.default_rng(0)
    kinds = np.arange(600) % 3
    counts = rng.poisson(0.1 + 4.0 * (np.arange(30) // 10 == kinds[:, None])).astype("f4")
    adata = make_anndata(scipy.sparse.csr_matrix(counts))
    adata.write_h5ad(tmp_path / "a.h5ad")
    rec = kdask.recommend(tmp_path / "a.h5ad", [2, 3, 4], criteria=["silhouette"])
    assert (rec.k, "AnnData's X" in str(rec)) == (3, True)
    labels = rec.label(adata)
    assert labels.index.equals(adata.obs_names)
    assert len(set(zip(labels, kinds, strict=True))) == 3
    assert_array_equal(rec.predict(tmp_path / "a.h5ad").compute(), labels)


def test_checkpoint_is_invalidated_by_backed_obs_edit(tmp_path):
    *_, backed = make_anndata_inputs(make_anndata(DENSE), tmp_path)
    options = {"criteria": ["elbow"], "sample_weight": "w", "checkpoint": tmp_path / "stages"}
    for weighted_row_count in (600, 100):
        backed.obs["w"] = 1.0 * (np.arange(600) < weighted_row_count)
        centers = kdask.recommend(backed, [1], **options).centers()
        np.testing.assert_allclose(centers[0], DENSE[:weighted_row_count].mean(axis=0), atol=1e-5)


def test_shapes_over_limit_raise_before_allocation(tmp_path):
    with pytest.raises(DataError, match="limit for conversion"):
        open_test_source(scipy.sparse.coo_array(([1.0], ([0], [0])), shape=(10**13, 3)))
    members = {"indptr": [0, 1, 1], "indices": [0], "data": [1.0], "format": b"csc"}
    np.savez(tmp_path / "tall.npz", shape=[10**18, 2], **members)
    with pytest.raises(DataError, match="stored by column"):
        open_test_source(tmp_path / "tall.npz")
    np.savez_compressed(tmp_path / "corrupt.npz", shape=np.zeros(10**5, int), **members)
    with pytest.raises(DataError, match="corrupt: 'shape'"):
        open_test_source(tmp_path / "corrupt.npz")
