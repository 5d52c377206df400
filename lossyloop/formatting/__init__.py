"""Text, tables, figures and progress bars that the other layers share."""
