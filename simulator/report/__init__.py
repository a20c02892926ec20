"""The HTML report. A `Recorder` gathers a run's history as it goes, and `page` draws it afterwards."""
