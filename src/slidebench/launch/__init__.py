"""Handing work to Hydra's launchers, sized to the machine or the cluster."""
