"""Students hand in work, alone or in teams, under the rules of an assignment."""
