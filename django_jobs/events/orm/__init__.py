"""All use of Django's private ORM: seeing each write, and reading the rows around it."""
