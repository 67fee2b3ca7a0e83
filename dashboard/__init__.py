"""The Streamlit dashboard. It reads the store and queues jobs; it never loads a model."""
