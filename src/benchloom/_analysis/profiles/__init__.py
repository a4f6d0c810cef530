"""Why a case is slower, or where its time goes, from its profiles. The statistics are in `sql/profiles/`."""
