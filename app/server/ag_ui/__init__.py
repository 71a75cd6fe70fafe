"""A served team as an agent of the AG-UI protocol. It needs the `ag-ui` extra."""
