"""Learners with their inputs. The engine and an exported model build inputs and predict with the same code."""
