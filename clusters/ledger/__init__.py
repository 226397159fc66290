"""The ledger prices runs for budgets, reports, charts, the People page, the API and the job form alike."""
