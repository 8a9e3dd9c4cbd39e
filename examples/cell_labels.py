import anndata
import sample_data

import kdask

adata = anndata.read_h5ad(sample_data.write_cells())
rec = kdask.recommend(adata)
adata.obs["cluster"] = rec.label(adata).astype("category")
adata.write_h5ad("cells_labeled.h5ad")
print(rec.profile()[["size", "stability", "counts"]])
