"""What is done once the gate has let an operation through."""
