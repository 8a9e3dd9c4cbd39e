"""Update last month's topics with this month's tickets, in which a new topic appears."""

import pandas as pd
import sample_data

import kdask

tickets = pd.read_parquet(sample_data.write_tickets())
may, june = tickets[:750], tickets[750:]
may = may[~may["text"].str.contains("crash|update|screen|android")]  # the app launches in June
kdask.recommend(may, metric="cosine", describe=["text"]).save("may.json")

rec = kdask.load("may.json").update(june)
print(rec.changes.join(rec.profile()["name"]))
rec.save("june.json")
