"""This package moves the portal into a running cluster. Only `handover` ever has anything written there."""
