"""Simulated REG networks, with the gaps and faults of real ones and any planted signals."""

lazy from simlab.recordings.simulation.network import (
    SimulatedFault,
    SimulatedNetwork,
    simulated_regs,
)
lazy from simlab.recordings.simulation.signals import SharedSignal

__all__ = ["SharedSignal", "SimulatedFault", "SimulatedNetwork", "simulated_regs"]
