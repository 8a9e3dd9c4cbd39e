import sample_data
import xarray as xr

import kdask

scene = xr.open_zarr(sample_data.write_scene(), consolidated=False)["reflectance"]
rec = kdask.recommend(scene, range(2, 9))
rec.label(scene).to_zarr("land_cover.zarr", mode="w", consolidated=False)
rec.to_html("land_cover.html")
