"""From a campaign file to a plan. Nothing here imports torch, Ray or Prefect."""
