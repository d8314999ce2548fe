"""What the LightGBM and XGBoost adapters share. Only `estimators` needs scikit-learn."""
