import pandas as pd
import sample_data

import kdask

customers = pd.read_csv(sample_data.write_customers())
rec = kdask.recommend(customers)
customers["segment"] = rec.label(customers).map(rec.profile()["name"])
customers[["customer_id", "segment"]].to_csv("segments.csv", index=False)
rec.to_html("segments.html")
