import sample_data

import kdask

rec = kdask.recommend(sample_data.write_tickets(), metric="cosine", describe=["text"])
print(rec.profile()[["size", "stability", "name"]])
print(rec.examples(n=2))
rec.to_html("topics.html")
