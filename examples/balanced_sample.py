"""Select up to 100 typical tickets from each topic, without outliers."""

import pandas as pd
import sample_data

import kdask

tickets = pd.read_parquet(sample_data.write_tickets())
rec = kdask.recommend(tickets, metric="cosine")
tickets = tickets.join(rec.label(tickets, distance=True))
inliers = tickets[~tickets["outlier"]]
balanced = inliers.sample(frac=1, random_state=0).groupby("cluster").head(100)
balanced.to_parquet("balanced.parquet")
print(f"Kept {len(balanced)} rows of {rec.k} topics; dropped {tickets['outlier'].sum()} outliers.")
