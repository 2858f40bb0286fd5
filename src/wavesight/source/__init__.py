"""Classification of a motion source as a person, a pet, a robot or a fan (Wi-MoID)."""
