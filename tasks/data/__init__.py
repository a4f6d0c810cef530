"""The one reader of users' data sets, for every kind."""
