"""The files in which flows are kept, as flow records. `formats` lists their readers."""
