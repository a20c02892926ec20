"""Verifying traces, one or thousands: in this process, in several, or on a Dask cluster."""
