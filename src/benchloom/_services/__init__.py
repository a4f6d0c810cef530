"""The embedded Ray and Prefect: on loopback, behind a token, and gone when their owner is."""
