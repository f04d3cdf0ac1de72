"""What do examples made on one version of a model do to the others?"""
