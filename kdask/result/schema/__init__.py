"""The versioned file format of results and exported models.

The tags and field names of the structs in this package are the format, so they are never renamed.
Each module converts explicitly between its structs and the in-memory classes, which can change.

A new member must be optional. Readers ignore members that they do not know, so `FORMAT_VERSION`
increases only when an older reader would misread the file; each increase needs a migration.
"""

FORMAT_VERSION = 3
