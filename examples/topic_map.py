import sample_data

import kdask

path = sample_data.write_articles()
rec = kdask.recommend(path, range(2, 13), depth=2, metric="cosine", describe=["title"])
print(f"{rec.parent.k} topics, {rec.k} subtopics")
print(rec.profile()[["size", "name"]].assign(topic=rec.parents).sort_values("topic"))
rec.to_html("topic_map.html")
