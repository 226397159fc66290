"""What runs cost. Budgets, reports, charts, the People page, the API and the job form all take it from here."""
