"""Reading recordings, events and stimulus tables; simulation; XDF output."""
