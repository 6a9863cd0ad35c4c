"""Arrays in, arrays out. Equation numbers are those of Geist and Pietquin (2010)."""
